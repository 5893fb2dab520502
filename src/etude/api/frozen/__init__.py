"""What `remember` and `evolve` share: improving a model whose weights stay as they are."""
