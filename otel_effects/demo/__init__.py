"""A scripted agent, and two servers on loopback that fail it in the ways that real ones do."""
