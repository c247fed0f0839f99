from ultralytics import YOLO

WEIGHTS = "yolov8s-seg.pt"
N_EPOCHS = 80


def main():
    model = YOLO(WEIGHTS)
    # model.train(data="leaves.yaml", epochs=5, batch=4)
    model.train(data="leaves.yaml", epochs=N_EPOCHS, batch=-1, imgsz=800)
    print(model.val(batch=32).seg.map)


if __name__ == "__main__":
    main()
