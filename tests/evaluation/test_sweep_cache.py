from patchguide.evaluation.sweep_cache import SweepCache


def run_job(cache, keys):
    """Request entries of 10 bytes from a cache that fits two, and return the keys it missed."""
    cache.start_job(25)
    missed_keys = ""
    for key in keys:
        if cache.get_value(key) is None:
            missed_keys += key
            cache.store_value(key, key, 10)
        assert cache.size_bytes <= 25
    return missed_keys


def test_job_above_capacity_reuses_entries_that_fit():
    cache = SweepCache()
    assert [run_job(cache, "abc") for _ in range(3)] == ["abc", "c", "c"]


def test_least_recently_used_entry_is_evicted():
    cache = SweepCache()
    assert [run_job(cache, key) for key in "abacab"] == ["a", "b", "", "c", "", "b"]
