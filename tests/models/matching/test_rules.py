import numpy as np
import pytest

from tests.claims import CLAIM, COPY, DEBUNK, PARAPHRASE, UNRELATED
from threadcred.models.aa_hgnn.queue_ranking import group_by_claim
from threadcred.models.matching import rules, similarity
from threadcred.models.matching.rules import CandidateVerdict, MatchInput, MatchThresholds

VACCINE = "The new flu vaccine contains a tracking microchip"
MAYOR = "The mayor of Eastmere has been arrested for fraud"
HOAX = "The Eastmere flood was a hoax staged by actors"
NO_WATER = "Eastmere tap water is not safe to drink"


def match_text(matching_models, text, *verdicts):
    """Match `text` against `verdicts`, each of which is a (claim, rating) pair."""
    embedding, *claims = similarity.embed_texts(matching_models[0], [text, *(claim for claim, _ in verdicts)])
    candidates = [CandidateVerdict(id_, claims[id_], rating, True) for id_, (_, rating) in enumerate(verdicts)]
    return rules.match_stories(
        [MatchInput(embedding, text, candidates)], matching_models[1].predict_entailment, MatchThresholds()
    )[0]


@pytest.mark.parametrize(
    ("claim", "text"),
    [
        (CLAIM, COPY),
        (CLAIM, PARAPHRASE),
        (CLAIM, "Harbour Street bridge just collapsed, 12 dead. How could this happen?"),
        (VACCINE, "They put a microchip in the new flu vaccine to track you"),
        (VACCINE, "There is a tracking chip inside this year's flu shot, wake up"),
        (MAYOR, "Police arrest Eastmere's mayor on fraud charges"),
        (MAYOR, "Eastmere mayor taken into custody over fraud #Eastmere"),
        (HOAX, "The flood in Eastmere was faked, staged with actors"),
        (NO_WATER, "Tap water in Eastmere is unsafe to drink"),
        ("Le pont de la rue du Port s'est effondré ce matin", "LE PONT de la rue du Port s'est effondré ce matin"),
    ],
)
def test_a_post_that_repeats_the_claim_matches(matching_models, claim, text):
    result = match_text(matching_models, text, (claim, "false"))
    assert result.matches, result


@pytest.mark.parametrize(
    ("claim", "text"),
    [
        (CLAIM, DEBUNK),
        (CLAIM, UNRELATED),
        (CLAIM, "No, the Harbour Street bridge has not collapsed"),
        (CLAIM, f"{CLAIM}. Except it didn't."),
        (CLAIM, f"'{CLAIM}' <- this is a hoax"),
        (CLAIM, f"Police deny this: {CLAIM}"),
        (CLAIM, f"Is this true? {CLAIM}"),
        (CLAIM, f"{CLAIM}. Can anyone confirm"),
        (CLAIM, f"{CLAIM}?"),
        (CLAIM, "has the harbour street bridge collapsed with 12 people dead"),
        (CLAIM, "The Harbour Street bridge has collapsed and 2 people are dead"),
        (CLAIM, "The Harbour Street bridge has collapsed"),
        (CLAIM, "The Mill Lane bridge has collapsed and 12 people are dead"),
        (CLAIM, "The Harbour Street bridge is open and traffic is normal"),
        (CLAIM, "The Harbour Street bridge was built in 1920"),
        (VACCINE, "The new flu vaccine does not contain a tracking microchip"),
        (VACCINE, "Why people believe the new flu vaccine contains a tracking microchip"),
        (VACCINE, "Conspiracy theorists claim the new flu vaccine contains a tracking microchip"),
        (VACCINE, "The new flu vaccine is available at pharmacies from Monday"),
        (MAYOR, "The mayor of Eastmere has been cleared of fraud"),
        (MAYOR, "The mayor of Eastmere should be arrested for fraud"),
        (HOAX, "The claim that the Eastmere flood was a hoax staged by actors is false"),
        (HOAX, "The Eastmere flood was real"),
        (NO_WATER, "Eastmere tap water is safe to drink"),
        (
            "Le pont de la rue du Port s'est effondré ce matin",
            "Le pont de la rue du Port ne s'est pas effondré ce matin",
        ),
    ],
)
def test_denial_question_or_different_claim_does_not_match(matching_models, claim, text):
    result = match_text(matching_models, text, (claim, "false"))
    assert not result.matches, result


def test_conflicting_verdicts_prevent_match(matching_models):
    assert match_text(matching_models, COPY, (CLAIM, "false"), (CLAIM, "true")).reason == "nearer_another"
    assert match_text(matching_models, COPY, (CLAIM, "false"), (CLAIM, "inconclusive")).reason == "nearer_another"
    assert match_text(matching_models, COPY, (CLAIM, "inconclusive"), (CLAIM, "false")).matches
    assert match_text(matching_models, PARAPHRASE, (CLAIM, "false"), (DEBUNK, "true")).matches
    assert match_text(matching_models, COPY, (CLAIM, "true")) == ("unlike", None, 0, True)


def test_similarity_matrix_equals_pairwise_similarity(matching_models):
    embeddings = similarity.embed_texts(matching_models[0], [CLAIM, PARAPHRASE, DEBUNK, UNRELATED, "", "the"])
    np.testing.assert_allclose(
        similarity.compute_similarity_matrix(embeddings, embeddings),
        [[similarity.compute_similarity(a, b) for b in embeddings] for a in embeddings],
        atol=1e-5,
    )


def test_vector_index_evicts_oldest_keys():
    index, vectors = similarity.VectorIndex(3), np.eye(similarity.EMBEDDING_SIZE, dtype=np.float32)[:5]
    for key in (0, 1, 2, 1, 3):
        index.add_vector(key, vectors[key])
    index.remove_vector(2)
    assert list(map(list, index.search_nearest(vectors, 9))) == [[], [1], [], [3], []]
    for key in (2, 4):
        index.add_vector(key, vectors[key])
    assert list(map(list, index.search_nearest(vectors, 9))) == [[], [], [2], [3], [4]]


@pytest.mark.parametrize("seed", range(5))
def test_groups_partition_stories_and_members_match_the_first(seed):
    rng = np.random.default_rng(seed)
    points = rng.random(60)
    is_same = abs(points[:, None] - points) < 0.05
    claims = group_by_claim(is_same, rng.random(60))
    assert sorted(np.concatenate(claims)) == list(range(60))
    assert all(is_same[claim_rows[0], claim_rows].all() for claim_rows in claims)
