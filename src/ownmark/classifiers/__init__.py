"""The networks that `ownmark train` offers, and the loop that fits them."""
