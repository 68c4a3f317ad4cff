"""Lightning's rank 0 is the script that the user started, and the parent of the other rank."""

from lightning.fabric import Fabric
from rank import park

fabric = Fabric(accelerator="cpu", devices=2, strategy="ddp")
fabric.launch()
park(fabric.global_rank)
