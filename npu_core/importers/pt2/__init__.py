"""The reader of torch.export files, and their operators. It needs no PyTorch, and never unpickles."""
