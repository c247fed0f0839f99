-- spredict's job_submit plugin, for Lua 5.1 to 5.4 with LuaSocket.
--
-- It shows each batch job to `spredict serve` and applies the answer. Whatever goes wrong, the job
-- is accepted as it came. slurmctld holds its locks meanwhile, so the wait is short and never repeated.
--
-- A site that has a job_submit.lua of its own renames it to job_submit_site.lua, in the same folder.
-- That script runs first, and its verdict stands. After editing it, touch this file.

local SOCKET = "/run/spredict/service.sock"
local WAIT_S = 0.1
local FAILURES_BEFORE_PAUSE = 3
local PAUSE_S = 30

local PROTOCOL = "spredict/1"
local MOST_SCRIPT_BYTES = 128 * 1024
local MOST_REQUEST_BYTES = 1024 * 1024
local MOST_ANSWER_BYTES = 8192
local MOST_COMMENT_BYTES = 1024

local FIELDS = {
    "script", "work_dir", "name", "comment", "user_id", "user_name", "account", "default_account", "qos",
    "partition", "reservation", "features", "req_nodes", "exc_nodes", "array_inx", "het_job_offset",
    "time_limit", "time_min", "begin_time", "min_nodes", "max_nodes", "num_tasks", "min_mem_per_node",
    "min_mem_per_cpu", "mem_per_tres", "cpus_per_tres", "tres_per_job", "tres_per_node", "tres_per_socket",
    "tres_per_task",
}
local SHORT_FIELDS = { "cpus_per_task", "ntasks_per_node", "ntasks_per_tres", "sockets_per_node" }
-- Variables that matter though the script does not name them.
local VARIABLES = "SPREDICT_AUTOFILL SPREDICT_SUBMIT SBATCH_SIGNAL SLURM_JOB_ID HOME"

local failures, paused_at = 0, 0

local function load_site_script()
    local folder = debug.getinfo(1, "S").source:match("^@(.*/)") or ""
    local path = folder .. "job_submit_site.lua"
    local file, _, errno = io.open(path)
    if file then
        file:close()
    elseif errno == 2 then
        return nil
    end
    -- Not protected: a broken site policy must fail as it would without us, not be skipped.
    return dofile(path)
end

local site_status = load_site_script()
local site_submit, site_modify = slurm_job_submit, slurm_job_modify

local function is_set(number)
    return number ~= nil and number ~= slurm.NO_VAL and number ~= slurm.NO_VAL64
end

local function partitions_of(job, part_list)
    local found = {}
    for name, partition in pairs(part_list) do
        local named = job.partition and ("," .. job.partition .. ","):find("," .. name .. ",", 1, true)
        if named or (not job.partition and partition.flag_default == 1) then
            found[name] = partition
        end
    end
    return found
end

-- NAME=VALUE pairs, each ended by a zero byte, which no string of Slurm's can hold.
-- Returns nil for a job too large to describe within the limits.
local function describe(job, partitions, left_s)
    local parts, bytes = {}, 0
    local function add(name, value)
        if type(value) == "number" then
            value = is_set(value) and string.format("%.0f", value) or nil
        end
        if value ~= nil then
            parts[#parts + 1] = name .. "=" .. value .. "\0"
            bytes = bytes + #parts[#parts]
        end
    end

    for _, name in ipairs(FIELDS) do
        add(name, job[name])
    end
    for _, name in ipairs(SHORT_FIELDS) do
        add(name, job[name] ~= slurm.NO_VAL16 and job[name] or nil)
    end
    for name, partition in pairs(partitions) do
        add("default_time." .. name, partition.default_time)
        add("max_time." .. name, partition.max_time)
    end
    local argv = job.argv or {}
    for at = 0, #argv do
        add("argv." .. at, argv[at])
    end
    -- The environment cannot be listed, only asked, so ask it for every word of the script.
    local environment, asked = job.environment, {}
    for word in (VARIABLES .. " " .. job.script):gmatch("[%a_][%w_]*") do
        if not asked[word] then
            asked[word] = true
            add("env." .. word, environment[word])
            if bytes > MOST_REQUEST_BYTES or left_s() < WAIT_S / 2 then
                return nil
            end
        end
    end
    add("wait_ms", left_s() * 1000)
    return bytes <= MOST_REQUEST_BYTES and PROTOCOL .. " " .. bytes .. "\n" .. table.concat(parts) or nil
end

local function exchange(client, request, left_s)
    client:settimeout(left_s(), "t")
    assert(client:connect(SOCKET))
    client:settimeout(left_s(), "t")
    assert(client:send(request))
    client:settimeout(left_s(), "t")
    local _, why, answer = client:receive(MOST_ANSWER_BYTES)
    assert(why == "closed", why or "the answer is too long")
    return answer
end

local function parse(text)
    local bytes, at = text:match("^" .. PROTOCOL .. " (%d+)\n()")
    assert(bytes and tonumber(bytes) == #text - at + 1, "the answer is not " .. PROTOCOL)
    local answer = {}
    while at <= #text do
        local stop = assert(text:find("\0", at, true), "the answer is cut short")
        local name, value = text:sub(at, stop - 1):match("^([%l_]+)=(.*)$")
        answer[assert(name, "the answer has a field without a name")] = value
        at = stop + 1
    end
    for _, name in ipairs({ "time_limit", "time_min" }) do
        if answer[name] then
            assert(answer[name]:match("^[1-9]%d*$") and #answer[name] < 8, name .. " is not in minutes")
            answer[name] = tonumber(answer[name])
        end
    end
    assert(#(answer.comment or "") <= MOST_COMMENT_BYTES, "the comment is too long")
    assert(not answer.mark or answer.mark:match("^spredict:[%w_=,]+$"), "the mark is not one of ours")
    assert(answer.mark or not answer.time_limit, "a limit came without its mark")
    return answer
end

-- Slurm does not check what a plugin sets: it refuses such a job, or leaves it pending for ever.
local function can_start(job, partitions, answer)
    local time_min = answer.time_min or (is_set(job.time_min) and job.time_min) or 1
    for _, partition in pairs(partitions) do
        if answer.time_limit > partition.max_time then
            return false
        end
    end
    return answer.time_limit >= time_min and next(partitions) ~= nil
end

local function apply(job, answer)
    -- The mark goes first: a shortened job without it would be out of the guard's sight.
    if answer.mark then
        job.admin_comment = (job.admin_comment and job.admin_comment .. " " or "") .. answer.mark
    end
    if answer.time_limit then
        job.time_limit = answer.time_limit
        if answer.time_min then
            job.time_min = answer.time_min
        end
    end
    if answer.comment then
        job.comment = answer.comment
    end
    for line in (answer.message or ""):gmatch("[^\n]+") do
        slurm.log_user("spredict: %s", line)
    end
end

-- Returns whether the service was asked.
local function consult(job, part_list)
    local now, unix = require("socket").gettime, require("socket.unix")
    local deadline = now() + WAIT_S
    local function left_s()
        return math.max(0, math.min(WAIT_S, deadline - now()))
    end

    local partitions = partitions_of(job, part_list)
    local request = describe(job, partitions, left_s)
    if not request then
        return false
    end
    local client = assert((type(unix) == "table" and unix.stream or unix)())
    local answered, text = pcall(exchange, client, request, left_s)
    client:close()
    local answer = parse(answered and text or error(text, 0))
    if not answer.time_limit or can_start(job, partitions, answer) then
        apply(job, answer)
    end
    return true
end

local function offer(job, part_list)
    -- salloc and srun have no script, and scrontab reuses one job for ever.
    if not job.script or job.cron_job or #job.script > MOST_SCRIPT_BYTES then
        return
    end
    if failures >= FAILURES_BEFORE_PAUSE and math.abs(os.time() - paused_at) < PAUSE_S then
        return
    end
    local worked, result = pcall(consult, job, part_list)
    if worked then
        failures = result and 0 or failures
        return
    end
    failures, paused_at = failures + 1, os.time()
    local pause = failures >= FAILURES_BEFORE_PAUSE and "; pausing for " .. PAUSE_S .. " s" or ""
    slurm.log_info("spredict: job left as it is: %s: %s%s", SOCKET, tostring(result), pause)
end

function slurm_job_submit(job_desc, part_list, submit_uid)
    local verdict = site_submit and site_submit(job_desc, part_list, submit_uid)
    if (tonumber(verdict) or slurm.SUCCESS) ~= slurm.SUCCESS then
        return verdict
    end
    pcall(offer, job_desc, part_list)
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    -- A site's rule against longer limits must not stop the guard from giving back what we took.
    -- Slurm refuses an update that holds an AdminComment unless it comes from an admin.
    local from_guard = (job_desc.admin_comment or ""):find("spredict:v=1,id=", 1, true)
    if from_guard or not site_modify then
        return slurm.SUCCESS
    end
    return site_modify(job_desc, job_rec, part_list, modify_uid)
end

return site_status or slurm.SUCCESS
