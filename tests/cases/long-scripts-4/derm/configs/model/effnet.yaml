_target_: derm.module.Classifier
arch: efficientnet_b3
