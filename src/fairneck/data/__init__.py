"""From users' files and frames to arrays. Nothing here imports PyTorch."""
