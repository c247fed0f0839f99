import os, argparse, timm, torch
class CFG:
    debug = False
    model_name = "resnet50"
    epochs = 80
    batch_size = int(os.getenv("BATCH_SIZE", "32"))
    valid_batch_size = 2 * batch_size
if CFG.debug:
    CFG.epochs = 1
model = timm.create_model(CFG.model_name, pretrained=True)
train_loader = torch.utils.data.DataLoader(ds, batch_size=CFG.batch_size, shuffle=True)
for epoch in range(1, CFG.epochs + 1):
    for x, y in train_loader:
        criterion(model(x), y).backward()
