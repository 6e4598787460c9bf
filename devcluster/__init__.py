"""The development cluster: its tools, its nodes, the images, and the demo. The Makefile is the way in."""
