-- For `luacheck registry/src --config registry/.luacheckrc`.
std = 'lua51'
read_globals = { 'redis', 'cjson', 'KEYS', 'ARGV' }
