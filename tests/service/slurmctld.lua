-- Calls a job_submit.lua as slurmctld does. Usage: lua slurmctld.lua PLUGIN SCENARIO
-- The scenario calls `submit{...}` or `modify{...}`; each call prints one line of JSON.
local said = {}
local function logger(kind)
    return function(...)
        said[#said + 1] = kind .. ": " .. string.format(...)
    end
end
slurm = {
    SUCCESS = 0, ERROR = -1, NO_VAL16 = 65534, NO_VAL = 4294967294, INFINITE = 4294967295,
    NO_VAL64 = 18446744073709551614.0, log_user = logger("user"), log_info = logger("log"),
}
assert((dofile(arg[1]) or 0) == 0)

local function json(value)
    if type(value) == "number" then
        return string.format("%.0f", value)
    end
    return value and '"' .. value:gsub('[%c"\\]', function(c) return ("\\u%04x"):format(c:byte()) end) .. '"' or "null"
end

local function report(verdict, job)
    print(('{"verdict":%s,"time_limit":%s,"time_min":%s,"comment":%s,"admin_comment":%s,"said":%s}'):format(
        json(verdict), json(job.time_limit), json(job.time_min), json(job.comment), json(job.admin_comment),
        json(table.concat(said, "\n"))))
    said = {}
end

-- Slurm pushes every number as a float.
local partitions = {
    all = { default_time = 60.0, max_time = 2880.0, flag_default = 1.0 },
    short = { default_time = slurm.NO_VAL + 0.0, max_time = 30.0, flag_default = 0.0 },
}

function submit(given)
    local job = {
        script = "#!/bin/sh\ntrue\n", user_id = 1000.0, user_name = "ada", environment = {},
        time_limit = slurm.NO_VAL + 0.0, time_min = slurm.NO_VAL + 0.0, het_job_offset = slurm.NO_VAL + 0.0,
        cpus_per_task = slurm.NO_VAL16 + 0.0,
    }
    for name, value in pairs(given) do
        job[name] = value or nil
    end
    report(slurm_job_submit(job, partitions, 1000.0), job)
end

function modify(job, record)
    report(slurm_job_modify(job, record or {}, partitions, 1000.0), job)
end

dofile(arg[2])
