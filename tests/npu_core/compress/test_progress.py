from npu_core.compress.progress import Phase, Progress


def test_the_time_left_follows_the_pace_so_far(caplog):
    now = [0.0]
    progress = Progress(lambda: now[0])
    with caplog.at_level("INFO"):
        progress.enter(Phase.PREPARING)
        for number, now[0] in ((1, 60), (2, 260), (4, 660)):
            progress.next_candidate(number, 4)
            progress.enter(Phase.PLANNING)
        now[0] = 830
        progress.enter(Phase.JUDGING)
    assert caplog.messages == [
        "Compressing: measuring how each weight affects the output",
        "Compressing, candidate 1 of at most 4, about 13 min left: pricing the possible changes",
        "Compressing, candidate 2 of at most 4, about 10 min left: pricing the possible changes",
        "Compressing, candidate 4 of at most 4, about 3 min left: pricing the possible changes",
        "Compressing, candidate 4 of at most 4, about 30 s left: compiling and measuring",
    ]
