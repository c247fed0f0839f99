-- spredict's job_submit plugin, for Lua 5.1 to 5.4 with LuaSocket.
--
-- It shows each batch job to `spredict serve` and applies the answer. Whatever goes wrong, the job
-- is accepted as it came. slurmctld holds its locks meanwhile, so the wait is short and never repeated.
--
-- A site that has a job_submit.lua of its own renames it to job_submit_site.lua, in the same folder.
-- That script runs first, and its verdict stands. It is then asked, on a copy of the job, about any
-- limit that the job would get from us. After editing it, touch this file.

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

-- What a site's script may write differently for a longer limit without treating the job differently.
local NO_TERMS = {
    time_limit = true, comment = true, admin_comment = true, extra = true, name = true, environment = true,
}
local YEAR_MINUTES = 365 * 24 * 60

-- The failures since the last answer: how many for each user, of how many users, and the latest.
local failures, users_failed, failed_at, failure = {}, 0, 0, nil
local rehearsing = false

-- What the site's script says about a copy of the job is not for the user or the log.
for _, name in ipairs({ "log_user", "user_msg", "log_info", "log" }) do
    local say = slurm[name]
    slurm[name] = say and function(...)
        if not rehearsing then
            return say(...)
        end
    end
end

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

local function default_limit(partition)
    return is_set(partition.default_time) and partition.default_time or partition.max_time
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
local function describe(job, partitions, site_most, left_s)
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
    add("site_most_time", site_most)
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
    for _, name in ipairs({ "time_limit", "time_min", "later_time_limit" }) do
        if answer[name] then
            assert(answer[name]:match("^[1-9]%d*$") and #answer[name] < 8, name .. " is not in minutes")
            answer[name] = tonumber(answer[name])
        end
    end
    assert(#(answer.comment or "") <= MOST_COMMENT_BYTES, "the comment is too long")
    assert(not answer.mark or answer.mark:match("^spredict:[%w_=,]+$"), "the mark is not one of ours")
    assert(answer.mark or not (answer.time_limit or answer.time_min), "a limit came without its mark")
    return answer
end

-- Slurm does not check what a plugin sets: it refuses such a job, or leaves it pending for ever.
local function can_start(job, partitions, answer)
    if not (answer.time_limit or answer.time_min) then
        return true
    end
    local time_min = answer.time_min or (is_set(job.time_min) and job.time_min) or 1
    local time_limit = answer.time_limit or (is_set(job.time_limit) and job.time_limit)
    for _, partition in pairs(partitions) do
        local too_long = (answer.time_limit or time_min) > partition.max_time
        -- Under time_min_as_soft_limit, a minimum without any limit hangs slurmctld's backfill.
        local has_no_limit = not time_limit and not is_set(partition.default_time)
        if too_long or has_no_limit or time_min > (time_limit or partition.default_time) then
            return false
        end
    end
    return next(partitions) ~= nil
end

-- The limit that the guard may give a job with this mark, in minutes; nil if it is not guarded.
local function full_limit(mark)
    local full_s = (mark or ""):match("spredict:v=1,id=%x+,limit_s=%d+,full_s=(%w+)")
    return full_s and (full_s == "inf" and slurm.INFINITE or math.floor(tonumber(full_s) / 60))
end

-- Runs the site's script on the job. Returns its verdict, and the values that it replaced.
local function run_site(job, part_list, uid)
    local replaced = {}
    local function write(_, name, value)
        replaced[name] = replaced[name] or { job[name] }
        job[name] = value
    end
    return site_submit(setmetatable({}, { __index = job, __newindex = write }), part_list, uid), replaced
end

-- Whether the site's script would accept the job as it came, but with this limit. A longer limit must
-- also leave it on the same terms: a site may keep a partition or QOS for short jobs.
local function site_allows(case, minutes, is_longer)
    local job, replaced = case.job, case.replaced
    local function as_it_came(_, name)
        if replaced[name] then
            return replaced[name][1]
        end
        return job[name]
    end
    local copy = { time_limit = minutes, environment = setmetatable({}, { __index = job.environment }) }
    rehearsing = true
    local ran, verdict = pcall(site_submit, setmetatable(copy, { __index = as_it_came }), case.part_list, case.uid)
    rehearsing = false
    if not ran or (tonumber(verdict) or slurm.SUCCESS) ~= slurm.SUCCESS or copy.time_limit ~= minutes then
        return false
    end
    for _, written in ipairs(is_longer and { copy, replaced } or {}) do
        for name in pairs(written) do
            if not NO_TERMS[name] and (copy[name] or "") ~= (job[name] or "") then
                return false
            end
        end
    end
    return true
end

-- Nil if the site's script accepts the limit that the answer could bring the job. Otherwise the longest
-- one that it was seen to accept while time allowed, or 0.
local function site_objection(case, partitions, answer, left_s)
    -- A job that the service shortens is given back only what the site's script has accepted already.
    local wanted = answer.time_limit or answer.later_time_limit or full_limit(answer.mark)
    if not site_submit or not wanted then
        return nil
    end
    local accepted = is_set(case.job.time_limit) and case.job.time_limit or slurm.INFINITE
    if not is_set(case.job.time_limit) then
        for _, partition in pairs(partitions) do
            accepted = math.min(accepted, default_limit(partition))
        end
    end
    if site_allows(case, wanted, wanted > accepted) then
        return nil
    end
    local allowed, refused = 0, math.min(wanted, YEAR_MINUTES)
    while refused - allowed > 1 and left_s() > WAIT_S * 0.6 do
        local middle = math.floor((allowed + refused) / 2)
        if site_allows(case, middle, middle > accepted) then
            allowed = middle
        else
            refused = middle
        end
    end
    return allowed
end

local function apply(job, answer)
    -- The mark goes first: a shortened job without it would be out of the guard's sight.
    if answer.mark then
        job.admin_comment = (job.admin_comment and job.admin_comment .. " " or "") .. answer.mark
    end
    if answer.time_limit then
        job.time_limit = answer.time_limit
    end
    if answer.time_min then
        job.time_min = answer.time_min
    end
    if answer.comment then
        job.comment = answer.comment
    end
    for line in (answer.message or ""):gmatch("[^\n]+") do
        slurm.log_user("spredict: %s", line)
    end
end

-- Returns nil for a job that is too large to describe.
local function ask(job, partitions, site_most, left_s)
    local request = describe(job, partitions, site_most, left_s)
    if not request then
        return nil
    end
    local unix = require("socket.unix")
    local client = assert((type(unix) == "table" and unix.stream or unix)())
    local answered, text = pcall(exchange, client, request, left_s)
    client:close()
    return parse(answered and text or error(text, 0))
end

-- Returns whether the service was asked.
local function consult(case)
    local job, now = case.job, require("socket").gettime
    local deadline = now() + WAIT_S
    local function left_s()
        return math.max(0, math.min(WAIT_S, deadline - now()))
    end

    local partitions = partitions_of(job, case.part_list)
    local answer = ask(job, partitions, nil, left_s)
    if not answer then
        return false
    end
    local site_most = site_objection(case, partitions, answer, left_s)
    if site_most then
        answer = ask(job, partitions, site_most, left_s)
        if not answer or site_objection(case, partitions, answer, left_s) then
            return true
        end
    end
    if can_start(job, partitions, answer) then
        apply(job, answer)
    end
    return true
end

local function offer(case)
    local job = case.job
    -- salloc and srun have no script, and scrontab reuses one job for ever.
    if not job.script or job.cron_job or #job.script > MOST_SCRIPT_BYTES then
        return
    end
    -- One user's failures pause the plugin for that user alone.
    local own_failures = failures[job.user_id] or 0
    local failing = math.max(own_failures, users_failed) >= FAILURES_BEFORE_PAUSE
    if failing and math.abs(os.time() - failed_at) < PAUSE_S then
        return
    end
    local worked, result = pcall(consult, case)
    if not worked then
        users_failed = users_failed + (own_failures == 0 and 1 or 0)
        failures[job.user_id], failed_at = own_failures + 1, os.time()
        if tostring(result) ~= failure then
            failure = tostring(result)
            slurm.log_info("spredict: jobs are left as they are until %s answers: %s", SOCKET, failure)
        end
    elseif result and failure then
        failures, users_failed, failure = {}, 0, nil
    end
end

function slurm_job_submit(job_desc, part_list, submit_uid)
    local case = { job = job_desc, part_list = part_list, uid = submit_uid }
    if site_submit then
        local verdict
        verdict, case.replaced = run_site(job_desc, part_list, submit_uid)
        if (tonumber(verdict) or slurm.SUCCESS) ~= slurm.SUCCESS then
            return verdict
        end
    end
    pcall(offer, case)
    return slurm.SUCCESS
end

function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
    -- A site's rule against longer limits must not stop the guard from giving back what we took.
    -- Slurm refuses an update that holds an AdminComment unless it comes from an admin.
    local from_guard = (job_desc.admin_comment or ""):find("spredict:v=1,id=", 1, true)
    if from_guard or not site_modify then
        return slurm.SUCCESS
    end
    -- The site's script judges a guarded job by the limit that it may reach, not by the one it has now.
    local full = full_limit(job_rec.admin_comment)
    local judged = full and setmetatable({ time_limit = full }, { __index = job_rec, __newindex = job_rec })
    return site_modify(job_desc, judged or job_rec, part_list, modify_uid)
end

return site_status or slurm.SUCCESS
