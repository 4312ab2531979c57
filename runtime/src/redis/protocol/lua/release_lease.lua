-- Releases the lease, if the caller still holds it. Returns whether to wake a lease waiter.
local lease_tag_tokens, has_waiter = get_owned_lease()
if not lease_tag_tokens then
  return 0
end
redis.call('HDEL', entry_key, lease_field, 'waiting')
return has_waiter
