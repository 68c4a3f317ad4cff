"""The data that every other part shares: evidence (`Snapshot`) and conclusions (`Report`)."""
