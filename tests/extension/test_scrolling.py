from tests.extension.scrolling import scroll_timeline


def test_2000_recycled_posts_get_correct_badges_with_few_requests_and_bounded_memory(context, server):
    result = scroll_timeline(context, server, 2000)
    print(result)  # Timing is only printed (`pytest -s`), so that a loaded machine does not fail the test.
    assert (result.mismatches, result.badge_count > 1000) == ([], True)
    assert result.request_count < 2000 / 5
    assert (result.heap_growth < 200_000, result.node_growth < 100) == (True, True)
