import hydra
import lightning as L


@hydra.main(version_base="1.3", config_path="conf", config_name="fit")
def main(cfg):
    trainer = L.Trainer(**cfg.trainer)
    trainer.fit(hydra.utils.instantiate(cfg.model), datamodule=hydra.utils.instantiate(cfg.data))


if __name__ == "__main__":
    main()
