"""plugins/job_submit.lua under every Lua that Slurm may be built with, over a real socket."""

import json
import subprocess
from pathlib import Path

import pytest

from slurm_predict.service.reply import PluginReply
from tests.service.support import impostor, plugin_text
from tests.support.cluster import wait_for
from tests.support.needs import need, unavailable

MARK = "spredict:v=1,id=0123456789ab"
FILL = PluginReply(MARK, 600, comment="mine\nspredict:v=1", message="100% sure\nsecond")
UNSET = 4294967294
UNTOUCHED = {"verdict": 0, "time_limit": UNSET, "time_min": UNSET, "comment": None, "admin_comment": None}


def framed(*pairs):
    body = b"".join(pair + b"\0" for pair in pairs)
    return b"spredict/1 %d\n%s" % (len(body), body)


def untouched(result):
    return {name: result[name] for name in UNTOUCHED} == UNTOUCHED and "user:" not in result["said"]


@pytest.fixture(params=["lua5.1", "lua5.2", "lua5.3", "lua5.4"])
def lua(request, box):
    need(request.param)
    if subprocess.run(
        [request.param, "-e", "require 'socket.unix'"], capture_output=True, check=False
    ).returncode:
        unavailable(f"needs LuaSocket for {request.param}")

    def run(scenario, check=True, **constants):
        plugin = box.write("job_submit.lua", plugin_text(run.socket, **{"WAIT_S": 60} | constants))
        harness = Path(__file__).with_name("slurmctld.lua")
        done = box.command(request.param, harness, plugin, box.write("scenario.lua", scenario), check=check)
        return [json.loads(line) for line in done.stdout.splitlines()] if check else done

    run.socket = box.root / "service.sock"
    return run


def test_the_answer_is_applied(lua):
    with impostor(lua.socket, FILL):
        [job] = lua("submit{admin_comment='JS1:x'}")
    assert (job["verdict"], job["time_limit"], job["comment"]) == (0, 10, "mine\nspredict:v=1")
    assert job["admin_comment"] == f"JS1:x {MARK}"
    assert job["said"] == "user: spredict: 100% sure\nuser: spredict: second"


def test_the_request_carries_the_job_and_only_the_variables_that_it_names(lua):
    with impostor(lua.socket, PluginReply()) as requests:
        [job] = lua(r"""submit{
            script = "#!/bin/sh\necho ${A:-1} $((B * 2)) \255\n",
            time_limit = 90.0, min_mem_per_node = 4096.0,
            argv = {[0] = "/x/job.sh", "a b", ""}, partition = "short,all",
            environment = {A = "x=y\n", B = "", TOKEN = "secret", SPREDICT_AUTOFILL = "off"},
        }""")
    assert untouched(job | {"time_limit": UNSET})
    assert 0 < int(requests[0].pop("wait_ms")) <= 60000
    assert requests[0] == {
        "script": "#!/bin/sh\necho ${A:-1} $((B * 2)) \udcff\n",
        "user_id": "1000",
        "user_name": "ada",
        "partition": "short,all",
        "time_limit": "90",
        "min_mem_per_node": "4096",
        "default_time.all": "60",
        "max_time.all": "2880",
        "max_time.short": "30",
        "argv.0": "/x/job.sh",
        "argv.1": "a b",
        "argv.2": "",
        "env.SPREDICT_AUTOFILL": "off",
        "env.A": "x=y\n",
        "env.B": "",
    }


def test_interactive_cron_and_huge_jobs_are_not_shown_to_the_service(lua):
    with impostor(lua.socket, FILL) as requests:
        jobs = lua("""
            submit{script = false}
            submit{cron_job = true}
            submit{script = ("#"):rep(200000)}
            submit{script = "$BIG", environment = {BIG = ("x"):rep(2000000)}}
        """)
    assert [untouched(job) for job in jobs] == [True] * 4
    assert requests == []


def test_nonsense_leaves_the_job_untouched(lua):
    mark = f"mark={MARK}".encode()
    limits = (b"0", b"-5", b"1.5", b"1e3", b"0x10", b"", b"99999999999", b"nan", b"10\n")
    for reply in (
        b"",
        b"HTTP/1.1 200 OK\r\n\r\n",
        b"\0" * 100_000,
        framed(mark, b"time_limit=10")[:-3],
        framed(mark, b"time_limit=10") + b"more",
        framed(mark, b"time_limit=10").replace(b"/1", b"/2"),
        framed(b"time_limit=10"),
        framed(b"mark=other text", b"time_limit=10"),
        framed(mark, b"comment=" + b"x" * 1025),
        framed(mark, b"=10"),
        *(framed(mark, b"comment=x", b"time_limit=" + limit) for limit in limits),
    ):
        with impostor(lua.socket, reply):
            [job] = lua("submit{}")
        assert untouched(job), reply[:80]
        assert "log: spredict: jobs are left as they are" in job["said"]


def test_a_limit_with_which_the_job_could_not_start_is_not_set(lua):
    with impostor(lua.socket, PluginReply(MARK, 3600)):
        jobs = lua("submit{partition='all,short'} submit{time_min=61.0} submit{partition='nowhere'} submit{}")
    assert [job["time_limit"] for job in jobs] == [UNSET, UNSET, UNSET, 60]
    assert [job["admin_comment"] for job in jobs] == [None, None, None, MARK]


def test_a_silent_service_is_logged_once_and_then_left_in_peace(lua):
    with impostor(lua.socket, None) as requests:
        jobs = lua("for user = 1, 6 do submit{user_id = user} end", WAIT_S=0.5)
        wait_for(lambda: len(requests) >= 3, "the requests")
    assert all(untouched(job) for job in jobs)
    assert [request["user_id"] for request in requests] == ["1", "2", "3"]
    assert sum("timeout" in job["said"] for job in jobs) == 1


def test_one_users_failures_pause_nobody_else(lua):
    def reply(request):
        return FILL if request["user_id"] == "2" else PluginReply("not a mark")

    with impostor(lua.socket, reply) as requests:
        jobs = lua("for _ = 1, 6 do submit{user_id = 1} end submit{user_id = 2}")
    assert [request["user_id"] for request in requests] == ["1", "1", "1", "2"]
    assert jobs[-1]["time_limit"] == 10


def test_a_minimum_is_set_alone_only_where_the_job_gets_a_limit_that_allows_it(lua):
    with impostor(lua.socket, PluginReply(MARK, time_min_s=1200)):
        jobs = lua("submit{} submit{partition='short'} submit{time_limit=10} submit{time_limit=25}")
    assert [job["time_min"] for job in jobs] == [20, UNSET, UNSET, 20]


def test_the_pause_ends(lua):
    away = f"'{lua.socket}', '{lua.socket}.away'"
    with impostor(lua.socket, FILL):
        jobs = lua(f"""
            os.rename({away}) submit{{}} submit{{}} submit{{}}
            os.rename('{lua.socket}.away', '{lua.socket}') submit{{}}
            local time = os.time
            os.time = function() return time() + 31 end
            submit{{}} submit{{}}
        """)
    assert [job["time_limit"] for job in jobs] == [UNSET] * 4 + [10, 10]


def test_without_luasocket_jobs_pass(lua):
    with impostor(lua.socket, FILL):
        [job] = lua("package.path, package.cpath = '', '' submit{}")
    assert untouched(job)
    assert "'socket' not found" in job["said"]


def test_a_sites_own_script_runs_first_and_its_verdict_stands(lua, box):
    box.write(
        "job_submit_site.lua",
        """
        function slurm_job_submit(job)
            job.partition = "short"
            return job.name == "forbidden" and 2002 or slurm.SUCCESS
        end
        function slurm_job_modify() return 2002 end
        """,
    )
    with impostor(lua.socket, FILL) as requests:
        jobs = lua(f"submit{{name='forbidden'}} submit{{}} modify{{}} modify{{admin_comment='{MARK}'}}")
    assert [job["verdict"] for job in jobs] == [2002, 0, 2002, 0]
    assert [job["time_limit"] for job in jobs[:2]] == [UNSET, 10]
    assert [request["partition"] for request in requests] == ["short"]


def guarded_up_to(request):
    full_s = 60 * int(request.get("site_most_time", 7 * 24 * 60))
    return PluginReply(f"{MARK},limit_s=600,full_s={full_s},lead_s=0")


@pytest.mark.parametrize(
    ("rule", "most_minutes"),
    [
        ("if job.time_limit > 20 then slurm.log_user('too long') return slurm.ERROR end", 20),
        ("job.time_limit = math.min(job.time_limit, 45)", 45),
        ("if not job.qos and job.time_limit <= 30 then job.qos = 'express' end", 30),
        ("if job.time_limit > 120 then job.features = 'old' end", 120),
        ("if job.time_limit > 50 then error('a bug') end", 50),
        ("job.features = (job.features or '') .. 'x' job.comment = 'for ' .. job.time_limit", 7 * 24 * 60),
    ],
)
def test_the_sites_script_judges_the_full_limit(lua, box, rule, most_minutes):
    box.write("job_submit_site.lua", f"function slurm_job_submit(job) {rule} return slurm.SUCCESS end")
    with impostor(lua.socket, guarded_up_to):
        [job] = lua("submit{time_limit = 10}")
    assert (job["verdict"], job["time_limit"], job["said"]) == (0, 10, "")
    assert job["comment"] in (None, "for 10")
    assert f"full_s={60 * most_minutes}," in job["admin_comment"]


@pytest.mark.parametrize(
    "reply", [PluginReply(MARK, 600), PluginReply(MARK, 7200), guarded_up_to({}), PluginReply(MARK, 1800)]
)
def test_a_service_that_ignores_the_sites_verdict_changes_nothing(lua, box, reply):
    rule = "return (job.time_limit == 30 or job.time_limit == slurm.NO_VAL) and slurm.SUCCESS or slurm.ERROR"
    box.write("job_submit_site.lua", f"function slurm_job_submit(job) {rule} end")
    with impostor(lua.socket, reply):
        [job] = lua("submit{}")
    assert untouched(job) == (reply.limit_s != 1800)


def test_the_sites_script_judges_a_change_to_a_guarded_job_by_its_full_limit(lua, box):
    box.write("job_submit_site.lua", "function slurm_job_modify(_, job) return job.time_limit end")
    mark = guarded_up_to({"site_most_time": 90}).mark
    jobs = lua(f"modify({{}}, {{time_limit=10, admin_comment='{mark}'}}) modify({{}}, {{time_limit=10}})")
    assert [job["verdict"] for job in jobs] == [90, 10]


def test_a_sites_broken_script_is_not_skipped_in_silence(lua, box):
    box.write("job_submit_site.lua", "function (")
    assert "job_submit_site.lua" in lua("submit{}", check=False).stderr
