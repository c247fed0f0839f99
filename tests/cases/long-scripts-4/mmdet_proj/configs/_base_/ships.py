dataset_type = 'CocoDataset'
train_dataloader = dict(batch_size=2, num_workers=2, dataset=dict(type=dataset_type, ann_file='train.json'))
val_dataloader = dict(batch_size=1, num_workers=2, dataset=dict(type=dataset_type, ann_file='val.json'))
test_dataloader = val_dataloader
