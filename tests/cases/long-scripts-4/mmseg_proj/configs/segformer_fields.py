_base_ = './base_160k.py'
crop_size = (512, 512)
model = dict(type='EncoderDecoder', backbone=dict(type='MixVisionTransformer'))
optim_wrapper = dict(type='AmpOptimWrapper', dtype='bfloat16')
train_dataloader = dict(num_workers=8)
