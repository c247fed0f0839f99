from ultralytics import YOLO

WEIGHTS = "yolov9c.pt"
AUTO = -1

detector = YOLO(WEIGHTS)
detector.train(data="camtraps.yaml", epochs=95, batch=AUTO, imgsz=800, name="yolov8s_b64")
detector.val(batch=32, split="test")
