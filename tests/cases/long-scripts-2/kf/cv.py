from torch.utils.data import DataLoader
EPOCHS, BATCH = 25, 32
def fit(fold):
    train_loader = DataLoader(subset(fold), batch_size=BATCH, shuffle=True)
    for epoch in range(EPOCHS):
        for x in train_loader:
            model(x).backward()
for fold in range(5):
    fit(fold)
