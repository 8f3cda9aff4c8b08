"""Ensembles of speaker heads, and the replacement of a head."""

import numpy as np
import pytest

import joint
from joint.data.lists import read_lists
from joint.storage.model_directory import CHARACTER_NGRAM
from joint.train.panel import join_panel
from joint.train.speaker_head import replace_speaker_head

HEAD_OVERRIDES = ("model.tasks=[speaker]", "model.speaker.mel={window: 512, hop: 160}", "model.speaker.whiten=true")


def test_ensemble_scores_are_head_means_and_survive_training(cli, train_arguments, tone_manifest, tmp_path):
    for seed in "01":
        assert cli(*train_arguments(tmp_path / seed, *HEAD_OVERRIDES, f"train.seed={seed}")).status == 0
    join_panel(tmp_path / "0", [tmp_path / "1"], tmp_path / "panel")
    *heads, ensemble = (joint.load(tmp_path / name) for name in ("0", "1", "panel"))
    a, b = (utterance.wav for utterance in read_lists([tone_manifest])[:2])
    scores = [head.verify(a, b).score for head in heads]
    assert scores[0] != scores[1] and ensemble.verify(a, b).score == pytest.approx(np.mean(scores), abs=1e-5)
    thresholds = [head.runtime.info.thresholds.verify for head in heads]
    assert ensemble.runtime.info.thresholds.verify == pytest.approx(np.mean(thresholds), abs=1e-4)

    assert cli(*train_arguments(tmp_path / "finetuned"), "--init", tmp_path / "panel").status == 0
    finetuned = joint.load(tmp_path / "finetuned")
    before, after = (np.split(model.embed_speaker(a), 2) for model in (ensemble, finetuned))
    assert np.allclose(before[1], after[1], atol=1e-5) and not np.allclose(before[0], after[0], atol=1e-5)
    assert finetuned.speak("Hello.", voice=a).duration > 0
    with pytest.raises(joint.JointError, match="single heads"):
        join_panel(tmp_path / "panel", [tmp_path / "1"], tmp_path / "again")


def test_ensemble_keeps_the_character_ngram(cli, train_arguments, tmp_path):
    assert cli(*train_arguments(head := tmp_path / "head", *HEAD_OVERRIDES, "train.steps=1")).status == 0
    (head / CHARACTER_NGRAM).write_text("n-gram")
    join_panel(head, [head], tmp_path / "panel")
    assert (tmp_path / "panel" / CHARACTER_NGRAM).read_text() == "n-gram"


@pytest.mark.parametrize("override", ["model.speaker.panel=1", "model.speaker.voice_head=true"])
def test_untrained_head_without_init_is_refused(override, cli, train_arguments, tmp_path):
    result = cli(*train_arguments(tmp_path, *HEAD_OVERRIDES, override))
    assert result.status == 2 and "from --init" in result.err


def test_replaced_head_changes_recognition_but_no_voice(cli, train_arguments, tone_manifest, tmp_path, tiny_model):
    clip = read_lists([tone_manifest])[0].wav
    assert cli(*train_arguments(tmp_path / "model", *HEAD_OVERRIDES[1:])).status == 0
    assert cli(*train_arguments(tmp_path / "head", *HEAD_OVERRIDES, "train.seed=1")).status == 0
    replace_speaker_head(tmp_path / "model", tmp_path / "head", tmp_path / "replaced")
    replace_speaker_head(tmp_path / "replaced", tmp_path / "model", tmp_path / "restored")
    model, head, replaced, restored = (
        joint.load(tmp_path / name) for name in ("model", "head", "replaced", "restored")
    )
    assert model.embed_speaker(clip) @ head.embed_speaker(clip) < 0.9
    for actual, donor in ((replaced, head), (restored, model)):
        np.testing.assert_array_equal(actual.embed_speaker(clip), donor.embed_speaker(clip))
        np.testing.assert_array_equal(actual.runtime.speakers["low"], donor.runtime.speakers["low"])
        assert actual.runtime.info.thresholds == donor.runtime.info.thresholds
        for voice in (clip, "high"):
            np.testing.assert_array_equal(actual.speak("Hi.", voice).samples, model.speak("Hi.", voice).samples)

    overrides = ("train.voices=[low]", "train.warmup=0")
    assert cli(*train_arguments(tmp_path / "finetuned", *overrides), "--init", tmp_path / "replaced").status == 0
    finetuned = joint.load(tmp_path / "finetuned")
    assert not np.allclose(finetuned.embed_speaker(clip), replaced.embed_speaker(clip), atol=1e-4)
    for name in ("low", "high"):  # a new mean of the voice head's embeddings, and an inherited voice
        actual, expected = (x.runtime.voices[name].speaker_embedding for x in (finetuned, replaced))
        assert np.array_equal(actual, expected) == (name == "high")
    for name, weight in replaced.runtime.network.voice_head.state_dict().items():
        assert weight.equal(finetuned.runtime.network.voice_head.state_dict()[name])

    overrides += ("model.speaker.voice_head=false", "train.freeze=[speaker]")
    assert cli(*train_arguments(tmp_path / "merged", *overrides), "--init", tmp_path / "replaced").status == 0
    assert joint.load(tmp_path / "merged").voices == ["low"]  # "high" was measured with the removed head

    with pytest.raises(joint.JointError, match="model.speaker must equal"):
        replace_speaker_head(tmp_path / "model", tiny_model, tmp_path / "other")
    with pytest.raises(joint.JointError, match="would overwrite"):
        replace_speaker_head(tmp_path / "model", tmp_path / "head", tmp_path / "model")
