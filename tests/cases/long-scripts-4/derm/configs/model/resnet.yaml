_target_: derm.module.Classifier
arch: resnet50
