-- Acquires the lease, unless it is held or a current value other than `excluded_token` is stored.
local excluded_token, is_forced = ARGV[6], ARGV[7] == '1'

local tag_tokens = read_tag_tokens(2)
local fields = call_unless_wrong_type('HMGET', entry_key, stored_field, lease_field)
if not fields then
  redis.call('DEL', entry_key)
  return { 'corrupt', '', 0 }
end

if not is_forced then
  local id, _, value_tag_tokens = parse_metadata(fields[1])
  if fields[1] and not id then
    redis.call('HDEL', entry_key, stored_field, value_field, validity_field)
    return { 'corrupt', '', 0 }
  end
  local is_current = value_tag_tokens == tag_tokens or value_tag_tokens == tag_tokens .. '+'
  if is_current and id ~= excluded_token then
    return { 'stored', id, 0 }
  end

  -- A lease acquired under other tag tokens was revoked by a tag's invalidation.
  local holder, expires_at, lease_tag_tokens = parse_metadata(fields[2])
  if lease_tag_tokens == tag_tokens and holder ~= token then
    local remaining_ms = expires_at - get_time_ms()
    if remaining_ms > 0 then
      redis.call('HSETNX', entry_key, 'waiting', '1')
      return { 'held', holder, remaining_ms }
    end
  end
end

write_lease(tag_tokens)
return { 'acquired', token, 0 }
