-- Extends the lease. Returns whether the caller still has it.
local tag_tokens = read_tag_tokens(2)
if get_owned_lease() ~= tag_tokens then
  return 0
end
write_lease(tag_tokens)
return 1
