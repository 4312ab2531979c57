-- Replaces the whole entry: the values of other versions are removed, and every lease is revoked.
local value, validity, dependency_marker = ARGV[6], ARGV[7], ARGV[8]

write_value(read_tag_tokens(2) .. dependency_marker, value, validity)
for _, field in ipairs(redis.call('HKEYS', entry_key)) do
  if field ~= value_field and field ~= stored_field and field ~= validity_field then
    redis.call('HDEL', entry_key, field)
  end
end
