"""Measurement tables as people save them."""

import csv
import io

import pytest

from slurm_predict import csvfiles
from slurm_predict.errors import InputError
from slurm_predict.stepmodel.measurement import Measurement, Point
from slurm_predict.stepmodel.measurement_table import read_measurements, read_questions

SHORT = "workload;gpu;batch_per_gpu;step_time_s"
HEADER = "workload,gpu,batch_per_gpu,precision,step_time_s,power_w,opt_torch\n"
CLEAN = HEADER + "café,V100,64,fp16,0.25,210.5,1.12\ncafé,V100,2048,,6.125,,\n"
ROWS = [
    Measurement(Point("café", "V100", 64, precision="fp16", options={"torch": "1.12"}), 0.25, power_w=210.5),
    Measurement(Point("café", "V100", 2048), 6.125),
]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_measurements):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path)

    return read


SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "tabs": CLEAN.replace(",", "\t"),
    "CR": CLEAN.replace("\n", "\r"),
    "code page in a title and a comment": b"Gr\xf6\xdfe\n" + CLEAN.encode() + b"# Z\xfcrich\n",
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "grouped by points": EUROPEAN.replace("2048", "2.048"),
    "grouped by spaces": EUROPEAN.replace("2048", "2\u202f048"),
    "grouped by commas": CLEAN.replace("2048", '"2,048"'),
    "separator line": "sep=;\n" + EUROPEAN,
    "title and empty rows": '"Sweep, March\n\n,,,\n' + CLEAN.replace("\n", "\n,,,,,,\n\n"),
    "letter case": CLEAN.replace(HEADER, HEADER.upper().replace("_PER_", " per ")).replace("fp16", "Float16"),
    "spaces": CLEAN.replace(",", " , "),
    "whole numbers with points": CLEAN.replace("64", "64.0").replace("2048", "2.048e3"),
    "words for unknown": CLEAN.replace("6.125,,", "6.125,NaN,N/A"),
    "short row": CLEAN.replace("6.125,,", "6.125"),
    "no final newline": CLEAN.rstrip("\n"),
    "joined files and comments": CLEAN.replace("1.12\n", f"1.12\n# second day\n{HEADER}"),
    "index column": "".join(f"{at or ''},{line}\n" for at, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_rows(read, content):
    assert read(content) == (ROWS, [])


@pytest.mark.parametrize("reader", [read_measurements, read_questions])
@pytest.mark.parametrize(
    ("content", "line"),
    [
        (CLEAN.encode("utf-16"), 1),
        (CLEAN.encode("cp1252"), 2),
        (CLEAN.encode().replace(b"2048", b"2\xa0048"), 3),
        (CLEAN.encode().replace(b"opt_torch", b"opt_gr\xf6\xdfe"), 1),
    ],
)
def test_a_value_in_another_encoding_is_refused(read, reader, content, line):
    with pytest.raises(InputError, match=rf"line {line}: .* save .* as UTF-8"):
        read(content, reader)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"step_time_s": "-1"}, "step_time_s is -1"),
        ({"step_time_s": "0"}, "step_time_s is 0"),
        ({"step_time_s": ""}, "step_time_s has no value"),
        ({"step_time_s": "inf"}, "not a number"),
        ({"step_time_s": "1e999"}, "must be from"),
        ({"step_time_s": "1_0"}, "not a number"),
        ({"batch_per_gpu": "0"}, "batch_per_gpu is 0"),
        ({"batch_per_gpu": "2.5"}, "whole number"),
        ({"workload": " "}, "workload has no value"),
        ({"workload": "w" * 201}, "longer than 200"),
        ({"precision": "fp17"}, "one of fp64"),
        ({"gpus": "0"}, "a CPU run has gpu none"),
        ({"gpus": "2", "nodes": "4"}, "counts all nodes"),
        ({"power_w": "0"}, "leave it empty if unknown"),
        ({"power_w": "900", "power_limit_w": "250"}, "limited to 250 W"),
        ({"power_w": "250000"}, "can draw"),
        ({"gpu_memory_mib": "34000000000"}, "gpu_memory_mib"),
        ({"data_wait_s": "0.6"}, "longer than the step"),
    ],
    ids=str,
)
def test_an_impossible_value_is_refused_by_line(read, cells, cause):
    good = dict.fromkeys(cells, "") | {
        "workload": "w",
        "gpu": "V100",
        "batch_per_gpu": "8",
        "step_time_s": "0.5",
    }
    lines = (good, good.values(), (good | cells).values())
    with pytest.raises(InputError, match=rf"table\.csv, line 4: .*{cause}"):
        read("A title\n" + "".join(",".join(line) + "\n" for line in lines))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: no header"),
        (HEADER, "line 1: no rows"),
        (CLEAN.replace("step_time_s", "step_time"), "line 1: .*no column step_time_s.*'step_time'"),
        (CLEAN.replace("power_w", "powr_w"), "line 1: .*did you mean 'power_w'"),
        (CLEAN.replace("power_w", "power"), "line 1: .*did you mean 'power_w'"),
        (CLEAN.replace("power_w", "GPU"), "line 1: .*gpu is there twice"),
        (CLEAN.replace("power_w", "step_time_low_s"), "line 1: .*predictions"),
        (CLEAN.replace("0.25", "0,25"), "line 2: 8 cells under 7 columns"),
        (CLEAN.replace("fp16", '"fp16'), "line 2: a quotation mark is never closed"),
        (CLEAN[:-5], "line 3: the file ends after 5 of 7 cells"),
        ("workload;gpu;batch_per_gpu;step_time_s\nw;V100;8;1,250\n", "line 2: .*fraction or thousands"),
        (EUROPEAN.replace("210,5", "210.5"), "line 3: .*fraction or thousands"),
        (f"{SHORT};power_w\nw;V100;8;1.105;205,5\n", "line 2: .*fraction or thousands"),
        (f"run;{SHORT}\n#1;w;V100;8;0,5\n", "line 2: #1 may be a value or start a comment"),
        (f'{SHORT};note\nw;V100;8;0,5;"\nw;V100;9;0,6;"\n', "line 2: a quotation mark here takes in"),
        (f"{SHORT};power_w\nw;V100;8;0,5;\nw;V100;2;210\n", "line 3: 4 cells under 5 columns"),
        (b"PK\x03\x04\0\0", "not a text file"),
    ],
)
def test_a_broken_or_ambiguous_table_is_refused_with_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_size_limit(read, monkeypatch):
    monkeypatch.setattr(csvfiles, "MOST_TABLE_BYTES", 100)
    with pytest.raises(InputError, match="larger than the limit"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("row", "count", "what"),
    [
        ("w,A40,{},1,x", 20_000, "20,000 rows"),
        ("w{},A40,1,1,x", 3000, "3,000 workloads"),
        ("w,card{},1,1,x", 40, "40 GPU types"),
        ("w,A40,1,1,run{}", 200, "200 other names"),
    ],
)
def test_a_table_that_could_not_be_fitted_is_refused(read, row, count, what):
    lines = ["workload,gpu,batch_per_gpu,step_time_s,opt_run", *map(row.format, range(1, count + 2))]
    with pytest.raises(InputError, match=f"more than the limit of {what}"):
        read("\n".join(lines) + "\n")


def test_an_accent_is_the_same_however_it_is_stored(read):
    rows, _ = read("workload,gpu,batch_per_gpu,step_time_s\nr\u00e9seau,A40,8,1\nre\u0301seau,A40,16,2\n")
    assert {row.point.workload for row in rows} == {"r\u00e9seau"}


def test_real_oddities_are_accepted(read):
    text = "workload,gpu,gpus,batch_per_gpu,step_time_s,power_limit_w,power_w,notes\n"
    rows, foreign = read(text + "w,A40,2,8,1,100,230,warm day\nw,None,0,8,1,,,\n")
    assert [(row.point.gpu, row.power_w) for row in rows] == [("A40", 230), ("none", None)]
    assert foreign == ["notes"]


def test_a_question_keeps_its_own_columns_and_drops_results(read):
    columns, questions = read("id;Workload;gpu;batch_per_gpu;step_time_s\n007;w;V100;8;x\n", read_questions)
    assert columns == ["id", "workload", "gpu", "batch_per_gpu"]
    assert questions == [(Point("w", "V100", 8), ["007", "w", "V100", 8])]


def test_written_text_stays_text():
    cells = ["=cmd()", " @x", "-2+3", "+x", "-2.5", 'a,"b"', "\x1b[31m", "a\rb", None, 0.1 + 0.2]
    _, found = csv.reader(io.StringIO(csvfiles.write_table(["h"], [cells])))
    assert found == ["'=cmd()", "' @x", "'-2+3", "'+x", "-2.5", 'a,"b"', r"\x1b[31m", r"a\rb", "", "0.3"]


def test_a_spreadsheets_error_in_the_first_cell_is_no_comment(read):
    rows, _ = read(f"dataset;{SHORT}\n#N/A;w;V100;8;0,5\n#c4;w;V100;9;0,6\n")
    assert [(row.point.dataset, row.point.batch_per_gpu) for row in rows] == [(None, 8)]
