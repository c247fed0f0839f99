#!/bin/bash
#SBATCH --gres=gpu:1
EPOCHS=80
python - <<'PY'
import torch
print(torch.cuda.is_available())
PY
python3 <<PY
from ultralytics import YOLO
model = YOLO("yolov8s.pt")
model.train(data="coco.yaml", epochs=$EPOCHS, batch=20, imgsz=640)
model.val(batch=64)
PY
