"""Do collectives give right answers, and how fast? Every rank runs `rounds.Rounds`, however it was started."""
