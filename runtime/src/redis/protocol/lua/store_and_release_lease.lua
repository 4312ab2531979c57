-- Stores a loaded value, or removes the older one if `value` is empty, and releases the lease.
-- Returns whether the lease was still valid, and whether to wake a lease waiter.
local value, validity, dependency_marker = ARGV[6], ARGV[7], ARGV[8]

local lease_tag_tokens, has_waiter = get_owned_lease()
if not lease_tag_tokens then
  return { 0, 0 }
end
local is_accepted = lease_tag_tokens == read_tag_tokens(2)
if is_accepted and value == '' then
  redis.call('HDEL', entry_key, lease_field, 'waiting', value_field, stored_field, validity_field)
  return { 1, has_waiter }
end
if is_accepted then
  write_value(lease_tag_tokens .. dependency_marker, value, validity)
end
redis.call('HDEL', entry_key, lease_field, 'waiting')
return { is_accepted and 1 or 0, has_waiter }
