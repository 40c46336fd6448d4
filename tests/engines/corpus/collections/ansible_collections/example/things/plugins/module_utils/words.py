WORD = "from the collection"
