plain: from a file
