"""What `remember` and `evolve` share: improving a model whose weights cannot be touched."""
