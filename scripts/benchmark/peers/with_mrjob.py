"""Two streaming executables under mrjob."""

from mrjob.job import MRJob


class Streaming(MRJob):
    def configure_args(self) -> None:
        super().configure_args()
        self.add_passthru_arg("--map-with")
        self.add_passthru_arg("--reduce-with")

    def mapper_cmd(self) -> str:
        return self.options.map_with

    def reducer_cmd(self) -> str:
        return self.options.reduce_with


if __name__ == "__main__":
    Streaming.run()
