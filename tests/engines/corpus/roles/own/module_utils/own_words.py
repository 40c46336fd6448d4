WORD = "from the role"
