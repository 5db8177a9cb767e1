from respot.drill.compare import Results, differing_files


def test_one_more_save_is_no_difference_but_a_missing_or_another_one_is():
    def differing(files, has_saves=True):
        expected = Results({"step_10.pt": 1, "step_20.pt": 2}, {}, frozenset(), has_saves)
        return differing_files(expected, Results(files, {}, frozenset(), has_saves))

    more = {"step_10.pt": 1, "step_13.pt": 5, "step_20.pt": 2}
    assert (differing(more), differing(more, False)) == ([], ["step_13.pt"])
    assert differing({"step_20.pt": 3, "other.pt": 4}) == ["other.pt", "step_10.pt", "step_20.pt"]
