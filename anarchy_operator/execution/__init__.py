"""The runner's side: it takes runs from the operator and plays them."""
