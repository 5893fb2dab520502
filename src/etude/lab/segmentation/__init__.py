"""`etude lab segment`: nnU-Net in small, and the study of its failures from BraTS-GoAT."""
