"""The GCAL network, with one module for each part of the paper, and its inputs."""
