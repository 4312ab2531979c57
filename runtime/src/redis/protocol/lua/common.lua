-- Every script but `delete_and_publish` begins with this text and takes these arguments first.
-- `prefetched_tag_tokens` were read beforehand, because a cluster keeps tags in other slots.
--
-- A command that can delete the entry's key is the last that a script sends for that key: while a
-- slot migrates, a script fails if it accesses a key that does not exist.
local prefetched_tag_tokens, new_tag_token, ttl_ms = ARGV[1], ARGV[2], tonumber(ARGV[3])
local version, token = ARGV[4], ARGV[5]

local entry_key = KEYS[1]
local value_field, stored_field = 'value:' .. version, 'stored:' .. version
local lease_field, validity_field = 'lease:' .. version, 'validity:' .. version

-- Some servers pass a round Lua number to a command in exponent notation.
local function format_integer(number)
  return string.format('%.0f', number)
end

local function get_time_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns the command's reply, or nil if the key has another type. Raises any other error.
local function call_unless_wrong_type(...)
  local reply = redis.pcall(...)
  if type(reply) ~= 'table' or not reply.err then
    return reply
  end
  if string.find(reply.err, 'WRONGTYPE') then
    return nil
  end
  -- Repeating the command raises its error in the form that the server gives to clients.
  return redis.call(...)
end

-- Returns the tokens of KEYS[first_key_index..], joined. Each key lives for at least `ttl_ms` more.
local function read_tag_tokens(first_key_index)
  local tag_tokens = prefetched_tag_tokens
  for index = first_key_index, #KEYS do
    local tag_token = call_unless_wrong_type('GET', KEYS[index]) or new_tag_token
    -- SET rather than PEXPIRE: once a script has written, Redis lets it exceed `maxmemory`.
    if tag_token == new_tag_token or redis.call('PTTL', KEYS[index]) < ttl_ms then
      redis.call('SET', KEYS[index], tag_token, 'PX', format_integer(2 * ttl_ms))
    end
    tag_tokens = tag_tokens .. tag_token
  end
  return tag_tokens
end

-- The `stored` and `lease` fields each hold a token, a time and the tag tokens.
local function format_metadata(time, tag_tokens)
  return token .. ' ' .. format_integer(time) .. ' ' .. tag_tokens
end

local function parse_metadata(field)
  local id, time, tag_tokens = string.match(field or '', '^([0-9a-f]+) (%d+) (.*)$')
  if id and #id == 16 then
    return id, time, tag_tokens
  end
end

-- Never shortens the hash's TTL, which other versions share.
local function extend_entry_ttl()
  if redis.call('PTTL', entry_key) < ttl_ms then
    redis.call('PEXPIRE', entry_key, format_integer(ttl_ms))
  end
end

local function write_lease(tag_tokens)
  redis.call('HSET', entry_key, lease_field, format_metadata(get_time_ms() + ttl_ms, tag_tokens))
  extend_entry_ttl()
end

-- Returns the tag tokens under which `token` acquired the lease, if it still holds it, and 1 if a
-- process waits for that lease.
local function get_owned_lease()
  local fields = redis.call('HMGET', entry_key, lease_field, 'waiting')
  local holder, _, tag_tokens = parse_metadata(fields[1])
  return holder == token and tag_tokens, fields[2] and 1 or 0
end

local function write_value(tag_tokens, value, validity)
  local stored = format_metadata(get_time_ms(), tag_tokens)
  redis.call('HSET', entry_key, value_field, value, stored_field, stored, validity_field, validity)
  extend_entry_ttl()
end

