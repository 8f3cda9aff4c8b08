"""Calibrated speaker decisions: the estimator on synthetic embeddings, the shipped calibration, and the command."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import joint
from joint.audio.channel import apply_telephone
from joint.data.utterance import group_by_speaker
from joint.export.bundle import write_bundle
from joint.runtime.graph_names import GraphName
from joint.storage.model_copy import copy_model_files
from joint.storage.model_directory import MODEL_JSON, MODEL_WEIGHTS, SHIPPED_MODEL_DIRECTORY
from joint.storage.speaker_calibration import SPEAKER_CALIBRATION_FILE, encode_calibration
from joint.tasks.speakers.calibration_files import load_calibration
from joint.tasks.speakers.profile import SpeakerProfile, compute_profile
from joint.tasks.speakers.scoring import compute_p_values, correct_p_values
from joint.train.speaker_calibration.fit import SHARED_LINE_FACTOR, Observation, fit_calibration

DIM = 48


def simulate_observations(speaker_count, seed, conditions=("original", "telephone")):
    """Two recordings per speaker and condition. A telephone adds a common offset, and so does a short duration."""
    rng, observations = np.random.default_rng(seed), []
    for speaker, voice in enumerate(rng.normal(size=(speaker_count, DIM))):
        for condition in conditions * 2:
            seconds, is_narrowband = rng.choice([0.5, 6.0]), condition == "telephone"
            vector = voice + rng.normal(0, 0.5, DIM) + 12 * is_narrowband * np.eye(DIM)[0]
            vector[1:4] += rng.choice([-3, 3], 3) * is_narrowband
            vector[4] += 4 if seconds < 1 else -4
            profile = SpeakerProfile((vector / np.linalg.norm(vector)).astype(np.float32), seconds, is_narrowband)
            observations.append(Observation(f"{seed}-{speaker}", condition, profile))
    return observations


def select_sides(observations, condition, seconds=None):
    selected = [x for x in observations if x.condition == condition and seconds in (None, x.profile.seconds)]
    return [[x.profile] for x in selected], np.array([x.speaker for x in selected])


@pytest.fixture(scope="module")
def calibration():
    return fit_calibration(simulate_observations(200, 0), 0)


@pytest.mark.parametrize("seconds", [0.5, 6.0])
@pytest.mark.parametrize("conditions", [("original",) * 2, ("original", "telephone"), ("telephone",) * 2])
def test_p_value_is_the_false_accept_rate_at_each_bandwidth_and_duration(calibration, conditions, seconds):
    observations = simulate_observations(150, 1)
    (first, first_speakers), (second, second_speakers) = (select_sides(observations, x, seconds) for x in conditions)
    is_accepted, is_target = (
        compute_p_values(calibration, first, second) <= 0.05,
        first_speakers[:, None] == second_speakers,
    )
    expected = 0.05 if "original" in conditions else 0.05 / SHARED_LINE_FACTOR
    assert is_accepted[~is_target].mean() == pytest.approx(expected, rel=0.5)
    assert is_accepted[is_target].mean() > 0.95


@pytest.mark.parametrize("enrolled_count", [10, 1000])
def test_search_false_accept_rate_does_not_grow_with_the_store(calibration, enrolled_count):
    enrolled = select_sides(simulate_observations(enrolled_count, 2, ("original",)), "original")[0][::2]
    probes = select_sides(simulate_observations(300, 3, ("original",)), "original")[0]
    p_values = correct_p_values(compute_p_values(calibration, probes, enrolled)).min(1)
    assert np.mean(p_values <= 0.05) < 0.08 and np.mean(p_values <= 0.5) > 0.1


@pytest.mark.parametrize(
    ("similar_count", "unlike_count", "p_value_scale", "low", "high"),
    [(1, 0, 1, 0.02, 0.03), (25, 0, 1, 0.015, 0.04), (25, 1000, 1, 0.015, 0.04), (25, 0, 0.2, 0.015, 0.06)],
)
def test_search_follows_the_effective_size_of_the_store(similar_count, unlike_count, p_value_scale, low, high):
    """With the enrolled count as the trial count, the last two cases accept 0.06% and 12% of the impostors."""
    rng = np.random.default_rng(0)
    similar, unlike = rng.random((8000, similar_count)) * p_value_scale, rng.uniform(0.5, 1, (8000, unlike_count))
    assert low < np.mean(correct_p_values(np.hstack([similar, unlike])).min(1) <= 0.025) < high


def test_tail_of_a_small_condition_does_not_set_the_quantiles():
    observations = simulate_observations(200, 0, ("original",))
    rare = [x._replace(condition="rare") for x in observations[::16]]
    telephone = simulate_observations(200, 0, ("telephone",))
    actual, expected = (fit_calibration([*observations, *telephone, *x], 0).quantiles[0, -1] for x in (rare, []))
    assert actual == pytest.approx(expected, rel=0.25)


def test_small_telephone_corpus_keeps_the_wideband_distribution_of_the_base(calibration):
    adapted = fit_calibration(simulate_observations(10, 4, ("telephone",)), 0, calibration)
    assert np.array_equal(adapted.quantiles[:2], calibration.quantiles[:2])
    assert not np.allclose(adapted.quantiles[2], calibration.quantiles[2])


def test_concentrated_corpus_is_spread_out_by_the_projection(calibration):
    def simulate_corpus(speaker_count, seed):
        """Half of the speakers are shifted one way, and half the other, so that the mean stays."""
        observations = simulate_observations(speaker_count, seed, ("original",))
        for index, (speaker, condition, profile, _) in enumerate(observations):
            embedding = profile.embedding + (-1) ** (index // 2) * np.eye(DIM, dtype=np.float32)[9]
            yield Observation(speaker, condition, profile._replace(embedding=embedding), corpus=1)

    refitted = fit_calibration([*simulate_observations(200, 0), *simulate_corpus(60, 5)], 0)
    sides, speakers = select_sides([*simulate_corpus(60, 6)], "original")
    before, after = (
        compute_p_values(x, sides, sides)[speakers[:, None] != speakers] <= 0.025 for x in (calibration, refitted)
    )
    assert after.mean() < 0.15 < 0.3 < before.mean()


def test_shipped_calibration_rejects_impostors_by_telephone(model, valid):
    rng, groups = np.random.default_rng(0), [x for x in group_by_speaker(valid).values() if len(x) > 1][:8]
    originals = [group[0].load_audio()[:48000] for group in groups]
    calls = [compute_profile(model.runtime, apply_telephone(x[1].load_audio()[:48000], rng)) for x in groups]
    enrolled = [compute_profile(model.runtime, samples) for samples in originals]
    assert all(x.is_narrowband for x in calls) and not any(x.is_narrowband for x in enrolled)

    def find_accepted(first, second, threshold=None):
        sides = [[x] for x in first], [[x] for x in second]
        return model.speaker_recognizer.match_speakers(*sides, threshold, is_verification=True).margins >= 0

    impostors = np.triu_indices(len(calls), 1)
    assert find_accepted(calls, calls)[impostors].sum() <= 2
    assert find_accepted(calls, enrolled).diagonal().sum() >= 7


def test_score_stays_a_cosine_and_a_threshold_replaces_the_calibration(model, sentence):
    other = model.speak("Nobody else is here today.", model.voices[1])
    cosine, result = model.embed_speaker(sentence.path) @ model.embed_speaker(other), model.verify(sentence.path, other)
    assert not result.same and result.p_value > 0.025 and result.score == pytest.approx(cosine, abs=1e-6)
    result = model.verify(sentence.path, other, threshold=cosine - 0.01)
    assert result.same and result.p_value is None


def test_identify_p_value_grows_with_the_store(model, sentence, tone_manifest):
    model.enroll("ada", model.speak("This is how I sound.", model.voices[0]))
    before = model.identify(sentence.path)
    model.enroll("tone", tone_manifest.parent / "0.wav")
    after = model.identify(sentence.path)
    tone_p_value = model.verify(sentence.path, tone_manifest.parent / "0.wav").p_value
    trial_count = max(1.5 / (tone_p_value + 0.25), 1)  # one runner-up and half a prior one, over their density
    assert before.name == after.name == "ada"
    assert after.p_value == pytest.approx(-np.expm1(trial_count * np.log1p(-before.p_value)), rel=0.02)


def test_identify_reads_a_reassigned_store(model, sentence, tmp_path):
    model.enroll("ada", sentence.path)
    assert model.identify(sentence.path).name == "ada"
    model.store = type(model.store)(tmp_path / "other.db")
    model.enroll("eve", sentence.path)
    assert model.identify(sentence.path).name == "eve"


@pytest.fixture(scope="module")
def speaker_manifest(tone_manifest, write_jsonl_manifest, tmp_path_factory):
    """Eight speakers with two recordings each and no transcripts, and a silent recording."""
    directory, rng, rows = tmp_path_factory.mktemp("speakers"), np.random.default_rng(0), []
    time = np.arange(12000) / 16000
    for index in range(17):
        tone = sum(np.sin(2 * np.pi * (90 + 25 * (index % 8)) * k * time) / k for k in range(1, 20))
        samples = 0.1 * tone * np.sin(2 * np.pi * 2 * time).clip(0) + rng.normal(0, 3e-3, len(time))
        joint.Audio(samples * (index < 16), 16000).save(directory / f"{index}.wav")
        rows.append({"id": f"u{index}", "wav": f"{index}.wav", "speaker": f"private{index % 8}", "duration": 0.75})
    return write_jsonl_manifest(directory / "list.jsonl", rows)


def test_calibrate_writes_beside_the_store_and_refuses_to_replace(cli, tiny_model, speaker_manifest, tmp_path):
    store, wav = tmp_path / "new" / "voices.db", speaker_manifest.parent / "0.wav"
    command = ("speaker", "calibrate", "--data", speaker_manifest, "--model", tiny_model, "--store", store)
    result = cli(*command)
    assert result.status == 0 and "'u16' is skipped" in result.err and "imprecise" in result.err
    (path,) = store.parent.iterdir()
    content = path.read_bytes()
    assert result.lines == [str(path)] and b"private" not in content
    assert joint.load(tiny_model, store=store).verify(wav, wav).p_value < 0.5
    assert joint.load(tiny_model).verify(wav, wav).p_value is None

    path.write_bytes(content[:100])
    with pytest.raises(joint.JointError, match=f"{path.name}: not a readable speaker calibration"):
        joint.load(tiny_model, store=store).verify(wav, wav)
    result = cli(*command)
    assert result.status == 2 and "--overwrite" in result.err and path.read_bytes() == content[:100]
    assert cli(*command, "--overwrite").status == 0 and path.read_bytes() == content


def test_calibrate_names_the_speaker_count_that_is_too_small(cli, tiny_model, tone_manifest):
    result = cli("speaker", "calibrate", "--data", tone_manifest, "--model", tiny_model)
    assert result.status == 2 and "at least 8 speakers" in result.err and "has 2" in result.err


@pytest.fixture
def calibrated_model(cli, tiny_model, speaker_manifest, tmp_path):
    directory = shutil.copytree(tiny_model, tmp_path / "calibrated")
    result = cli("speaker", "calibrate", "--data", speaker_manifest, "--model", directory, "--save-in", "model")
    assert result.lines == [str(directory / SPEAKER_CALIBRATION_FILE)]
    return directory


def test_calibration_of_another_head_is_refused(calibrated_model, tone_manifest):
    tensors, wav = load_file(calibrated_model / MODEL_WEIGHTS), tone_manifest.parent / "0.wav"
    save_file(tensors | {"speaker.output.bias": tensors["speaker.output.bias"] + 1}, calibrated_model / MODEL_WEIGHTS)
    with pytest.raises(joint.JointError, match="fitted to another speaker head"):
        joint.load(calibrated_model).verify(wav, wav)


@pytest.mark.parametrize(("frozen", "is_kept"), [("speaker, trunk, standardize", True), ("", False)])
def test_training_keeps_the_calibration_only_with_fixed_embeddings(
    cli, train_arguments, calibrated_model, tmp_path, frozen, is_kept
):
    arguments = train_arguments(tmp_path / "out", f"train.freeze=[{frozen}]", "train.steps=1")
    assert cli(*arguments, "--init", calibrated_model).status == 0
    assert (load_calibration(tmp_path / "out") is not None) == is_kept


def test_bundle_keeps_the_calibration(calibrated_model, tone_manifest, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "joint.export.bundle.list_graph_names", lambda *_: [GraphName.EXTRACT_FEATURES, GraphName.EMBED_SPEAKER]
    )
    write_bundle(calibrated_model, tmp_path / "bundle", exact=True)
    wavs = [tone_manifest.parent / name for name in ("0.wav", "2.wav")]
    actual, expected = (joint.load(model).verify(*wavs).p_value for model in (tmp_path / "bundle", calibrated_model))
    assert expected is not None and actual == pytest.approx(expected, rel=0.05)


def test_copied_model_keeps_the_calibration(tmp_path):
    copy_model_files(SHIPPED_MODEL_DIRECTORY, tmp_path)
    shutil.copy(SHIPPED_MODEL_DIRECTORY / MODEL_JSON, tmp_path)
    assert (
        encode_calibration(load_calibration(tmp_path))
        == (SHIPPED_MODEL_DIRECTORY / SPEAKER_CALIBRATION_FILE).read_bytes()
    )
