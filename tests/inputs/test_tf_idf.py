import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from aps_dspy.inputs.tf_idf import TfIdf

documents = st.lists(st.lists(st.sampled_from("abcdefg"), max_size=8), min_size=1, max_size=6)


@given(documents.filter(any), documents)
def test_similarities_are_those_of_scikit_learn(known, new):
    ours, theirs = TfIdf(known), TfidfVectorizer(analyzer=list, sublinear_tf=True).fit(known)
    expected = theirs.transform(new) @ theirs.transform(known).T
    np.testing.assert_allclose((ours.of(new) @ ours.vectors.T).toarray(), expected.toarray())
