"""A complete search: an attack for witnesses, and branch and bound for proofs."""
