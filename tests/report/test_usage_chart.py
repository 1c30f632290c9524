from jobwarden.model.period_usage import UsageRow
from jobwarden.report.usage_chart import usage_charts


def test_what_is_unknown_is_not_called_zero():
    unknown = dict.fromkeys(("used_gpu_hours", "wasted_gpu_hours", "freed_gpu_hours"))
    held, freed = usage_charts(
        [
            UsageRow(group="2027-01-01", gpu_hours=8, used_gpu_hours=8, freed_gpu_hours=2),
            UsageRow(group="2027-01-02", gpu_hours=4, **unknown),
            UsageRow(group="2027-01-03", gpu_hours=None, **unknown),
        ]
    )
    assert [bar.label for bar in held.bars] == [
        "1 Jan: 8.0 used, 0 wasted, 0 unmeasured",
        "2 Jan: used unknown, wasted unknown, 4.0 unmeasured",
        "3 Jan: used unknown, wasted unknown, unmeasured unknown",
    ]
    assert [(block.style, block.height) for block in held.bars[1].blocks] == [("unmeasured", 50)]
    assert freed.bars[1].label == "2 Jan: freed unknown"
