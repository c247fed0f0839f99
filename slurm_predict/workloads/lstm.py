"""The medium word-level language model of Zaremba et al. (2014): two layers of 650 units."""

from torch import Tensor, nn

UNITS = 650


class LanguageModel(nn.Module):
    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(classes, UNITS), nn.Dropout(0.5)
        self.lstm = nn.LSTM(UNITS, UNITS, num_layers=2, dropout=0.5, batch_first=True)
        self.head = nn.Linear(UNITS, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        states, _ = self.lstm(self.dropout(self.embedding(tokens)))
        logits: Tensor = self.head(self.dropout(states))
        return logits
