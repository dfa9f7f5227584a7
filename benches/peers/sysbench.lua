-- The statements of lockbench's row-lock and get-lock, and of script.sql, for sysbench. scripts/measure-peers runs it.

---@class Parameter
---@field set fun(self: Parameter, value: integer)

---@class Statement
---@field bind_create fun(self: Statement, type: integer): Parameter
---@field bind_param fun(self: Statement, ...: Parameter)
---@field execute fun(self: Statement)

---@class Connection
---@field prepare fun(self: Connection, sql: string): Statement
---@field query fun(self: Connection, sql: string)

---@type table
local sysbench = _G["sysbench"]

local KEYS = 10000
local BOUNDED = "SELECT /*+ MAX_EXECUTION_TIME(1000) */ "
local NAME = "CONCAT('lockbench:sysbench:1:', ?)"

sysbench.cmdline.options = { strategy = { "row-lock, get-lock or script", "row-lock" } }

---@return Connection
local function connect()
  return sysbench.sql.driver():connect()
end

--- Returns a function that runs the prepared statement for one key.
--- sysbench cannot read a prepared statement's rows, so the values that it writes are random.
---@param connection Connection
---@param sql string
---@return fun(key: integer)
local function prepared(connection, sql)
  local statement = connection:prepare(sql)
  ---@type Parameter[]
  local parameters = {}
  for _ in sql:gmatch("%?") do
    parameters[#parameters + 1] = statement:bind_create(sysbench.sql.type.BIGINT)
  end
  statement:bind_param(unpack(parameters))
  return function(key)
    -- All but the last are values. They must change, or the server has nothing to write.
    for place = 1, #parameters - 1 do
      parameters[place]:set(sysbench.rand.uniform(1, 1000000000))
    end
    parameters[#parameters]:set(key)
    statement:execute()
  end
end

---@param connection Connection
---@return fun(key: integer)
local function script(connection)
  local read = prepared(connection, "SELECT id, value, version FROM peer WHERE id = ? FOR UPDATE")
  local write = prepared(connection, "UPDATE peer SET value = ?, version = ? WHERE id = ?")
  return function(key)
    connection:query("BEGIN")
    read(key)
    write(key)
    connection:query("COMMIT")
  end
end

---@type fun(key: integer)
local operation

function _G.prepare()
  local connection = connect()
  ---@type string[]
  local rows = {}
  for id = 0, KEYS - 1 do
    rows[id + 1] = "(" .. id .. ",0,0,0)"
  end
  connection:query("CREATE TABLE peer (id BIGINT PRIMARY KEY, value BIGINT NOT NULL, "
    .. "version BIGINT NOT NULL, fence BIGINT NOT NULL) ENGINE = InnoDB")
  connection:query("INSERT INTO peer VALUES " .. table.concat(rows, ","))
end

function _G.thread_init()
  local connection = connect()
  if sysbench.opt.strategy == "script" then
    operation = script(connection)
    return
  end
  local is_row_lock = sysbench.opt.strategy == "row-lock"
  connection:query("SET innodb_lock_wait_timeout = 1, autocommit = " .. (is_row_lock and 0 or 1))
  local first = prepared(connection, is_row_lock and BOUNDED .. "id, value, version FROM peer WHERE id = ? FOR UPDATE"
    or BOUNDED .. "GET_LOCK(" .. NAME .. ", 1)")
  local second = prepared(connection, is_row_lock and "UPDATE peer SET value = ?, version = ? WHERE id = ?"
    or "SELECT RELEASE_LOCK(" .. NAME .. ")")
  operation = function(key)
    first(key)
    second(key)
    if is_row_lock then
      connection:query("COMMIT")
    end
  end
end

function _G.event()
  operation(sysbench.rand.uniform(0, KEYS - 1))
end
