"""The posterior of the three scales: the noise SD, the brightness SD and the class variability."""
