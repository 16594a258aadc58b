"""Each GPU kernel twice: `x.py` in PyTorch, and `x_triton.py` with the same signature, imported only when used."""
