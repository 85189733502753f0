"""The pages of the manual whose examples need more than the plain suite has."""

import pytest

from tests.manual.test_examples import WITH_EXAMPLES, run_examples, support_for


@pytest.mark.parametrize("page", [page for page in WITH_EXAMPLES if support_for(page)["NEEDS"]])
def test_the_examples_run(page, tmp_path):
    run_examples(page, tmp_path)
