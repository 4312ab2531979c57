-- Returns the token in KEYS[1], which it creates if it is missing.
return read_tag_tokens(1)
