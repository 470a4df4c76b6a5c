"""LipsLev (Abad Rocamora, Chrysos and Cevher, ICLR 2025), with constants that also cover insertions and deletions."""
