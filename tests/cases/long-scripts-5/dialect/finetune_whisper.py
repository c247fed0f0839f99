import hparams as hp
from labkit import dialect_corpus
from transformers import Seq2SeqTrainer, Seq2SeqTrainingArguments, WhisperForConditionalGeneration


def main():
    net = WhisperForConditionalGeneration.from_pretrained(hp.CHECKPOINT)
    args = Seq2SeqTrainingArguments(
        "out/whisper-tiny-swiss",
        per_device_eval_batch_size=hp.EVAL_BATCH,
        per_device_train_batch_size=hp.BATCH,
        gradient_accumulation_steps=hp.EFFECTIVE_BATCH // hp.BATCH,
        max_steps=hp.UPDATES,
        warmup_steps=hp.UPDATES // 10,
        generation_max_length=225,
        fp16=True,
    )
    Seq2SeqTrainer(model=net, args=args, train_dataset=dialect_corpus("/corpus")).train()


if __name__ == "__main__":
    main()
